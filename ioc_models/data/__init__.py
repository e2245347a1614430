"""Tables and files, checked against a declaration and sorted into trials."""
