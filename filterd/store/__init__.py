"""What filterd keeps: the ledger of labels in SQL, and the models fitted from it."""
