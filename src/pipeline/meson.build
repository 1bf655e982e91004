core_sources += files(
  'callback.c',
  'file.c',
  'options.c',
  'picture.c',
  'pipeline.c',
  'resources.c',
  'sound.c',
  'stages.c',
  'wire.c',
)
