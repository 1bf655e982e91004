extra_deps += workbench_dep
programs += ['runner', 'sizes', 'state']
if get_option('examples')
  extra_sources += files('tiny_llama.c')
  extra_deps += [models_dep, cc.find_library('dl', required: false)]
  programs += ['model', 'plan_cache', 'real_time']
endif
