"""From a score to a verdict: the site's exceptions, the headers to add and the action to take."""

from filterd.policy.verdict import Action, Judge, Judgement, Label, Teach, Verdict

__all__ = ["Action", "Judge", "Judgement", "Label", "Teach", "Verdict"]
