extra_deps += op_harness_dep
programs += ['init', 'layers', 'lora', 'losses', 'optimizer', 'training']
if get_option('examples')
  executable('training_tool', '../peers/training_tool.c', dependencies: models_dep)
endif
