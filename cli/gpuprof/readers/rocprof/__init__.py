"""rocprofv3's database, JSON and CSV. Each gives the same three tables, which `tables` joins."""
