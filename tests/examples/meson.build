if get_option('examples')
  programs += ['config', 'sample', 'text_file']
  extra_deps += models_dep
  executable('models_tool', '../peers/models_tool.c', dependencies: models_dep)
endif
