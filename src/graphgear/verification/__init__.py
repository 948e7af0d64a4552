"""`verify`: a compiled model against its original."""
