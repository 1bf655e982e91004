if get_option('onnx').disabled()
  core_sources += files('absent.c')
  subdir_done()
endif

core_sources += files(
  'convolution.c',
  'pooling.c',
  'window.c',
)
