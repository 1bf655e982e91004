core_sources += files(
  'emit.c',
  'fold.c',
  'fuse.c',
  'hoist.c',
  'layout.c',
  'lower.c',
  'lower_group.c',
  'memory.c',
  'optimize.c',
  'reference.c',
  'schedule.c',
  'simplify.c',
)
