core_sources += files(
  'build.c', 'compare.c', 'convert.c', 'find.c', 'flags.c', 'load_into.c', 'map.c', 'node.c',
  'outline.c', 'part.c', 'pattern.c', 'rebuild.c', 'static.c', 'storage.c', 'summary.c', 'ties.c',
  'visit.c',
)
