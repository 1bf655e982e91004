extra_deps += op_harness_dep
programs += ['init', 'layers', 'lora', 'losses', 'optimizer', 'training']
if get_option('examples')
  executable('convolution_tool', '../peers/convolution_tool.c', dependencies: models_dep)
  executable('training_tool', '../peers/training_tool.c', dependencies: models_dep)
endif
