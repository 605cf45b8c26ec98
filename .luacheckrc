std = "lua51"
-- Redis provides the first three. The loader provides the rest; see lua/README.md.
read_globals = { "redis", "cjson", "KEYS", "keys", "args", "lists" }
globals = { "reply" }
max_line_length = 120
