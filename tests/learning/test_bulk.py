from filterd.learning import bulk
from filterd.learning.teaching import lesson_from
from tests.support.mail import ham


def test_several_processes_give_the_lessons_of_one_in_order(monkeypatch):
    monkeypatch.setattr(bulk, "_PARCEL_BYTES", 3000)
    messages = [bulk.Labelled(ham(number), "alice", number % 2 == 0) for number in range(100)]
    assert list(bulk.lessons_from(messages)) == [lesson_from(*message) for message in messages]
