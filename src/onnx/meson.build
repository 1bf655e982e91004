if get_option('onnx').disabled()
  core_sources += files('absent.c')
  subdir_done()
endif

core_sources += files(
  'activations.c',
  'affine.c',
  'attention.c',
  'attributes.c',
  'constants.c',
  'control.c',
  'convolution.c',
  'elementwise.c',
  'import.c',
  'interpolation.c',
  'losses.c',
  'normalization.c',
  'operands.c',
  'operators.c',
  'pooling.c',
  'products.c',
  'quantization.c',
  'quantized_layers.c',
  'random.c',
  'reader.c',
  'recognize.c',
  'recurrent.c',
  'reductions.c',
  'resize.c',
  'sampling.c',
  'scope.c',
  'selection.c',
  'shapes.c',
  'signal.c',
  'suppression.c',
  'tensors.c',
  'transposed.c',
  'weights.c',
  'window.c',
  'wire.c',
)
subdir('patterns')
