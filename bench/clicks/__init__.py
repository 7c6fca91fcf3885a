"""Click models: what more workers learn, the memory of large tables, and speed."""
