if get_option('onnx').disabled()
  core_sources += files('absent.c')
  subdir_done()
endif

core_sources += files('recognize.c')
subdir('patterns')

core_sources += files(
  'attention.c',
  'losses.c',
  'random.c',
  'recurrent.c',
  'signal.c',
  'activations.c',
  'elementwise.c',
  'normalization.c',
  'products.c',
  'reductions.c',
  'convolution.c',
  'pooling.c',
  'interpolation.c',
  'resize.c',
  'sampling.c',
  'suppression.c',
  'affine.c',
  'quantization.c',
  'quantized_layers.c',
  'window.c',
  'reader.c',
  'tensors.c',
  'wire.c',
)
