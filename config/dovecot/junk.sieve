# Files the mail that filterd has flagged. Compile it with sievec.
require ["fileinto", "mailbox"];
if header :is "X-Spam-Flag" "YES" {
    if mailboxexists "INBOX.Junk" {
        fileinto "INBOX.Junk";
    } elsif mailboxexists "INBOX/Junk" {
        fileinto "INBOX/Junk";
    } else {
        fileinto :create "Junk";
    }
    stop;
}
