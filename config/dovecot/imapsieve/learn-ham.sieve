require ["vnd.dovecot.pipe", "copy", "imapsieve", "environment", "variables"];

# Emptying Junk rescues nothing. Add the names that your users' mail programs give their Trash.
if environment :matches "imap.mailbox" [
  "*Trash*", "*Deleted*", "*Junk*", "*Spam*", "Bin", "*Gelöscht*", "*Papierkorb*", "*Corbeille*",
  "*supprimés*", "*Papelera*", "*eliminad*", "*Cestino*", "*eliminata*", "*Lixeira*", "*Excluídos*",
  "*Prullenbak*", "*Verwijderde*", "*Корзина*", "*Удаленные*"
] {
  stop;
}

if environment :matches "imap.user" "*" {
  pipe :copy "teach" ["ham", "${1}"];
}
