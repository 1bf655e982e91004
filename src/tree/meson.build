core_sources += files(
  'build.c', 'find.c', 'node.c', 'part.c', 'pattern.c', 'rebuild.c', 'ties.c', 'visit.c',
)
