core_sources += files(
  'arena.c',
  'error.c',
  'file.c',
  'heap.c',
  'json.c',
  'memory.c',
  'table.c',
  'writer.c',
)
