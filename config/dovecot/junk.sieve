# Install as /etc/dovecot/sieve/junk.sieve, and compile it: sievec /etc/dovecot/sieve/junk.sieve
require ["fileinto", "mailbox"];
if header :is "X-Spam-Flag" "YES" {
    fileinto :create "Junk";
    stop;
}
