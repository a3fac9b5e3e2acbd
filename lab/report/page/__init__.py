"""Pages that are one file each, and hold no script: a mail preview or a CI server shows all of them."""
