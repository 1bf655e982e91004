core_sources += files(
  'sound.c',
)
