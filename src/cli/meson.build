if not get_option('cli')
  subdir_done()
endif

tgraph_command = executable('tgraph',
  'bench.c',
  'compare.c',
  'convert.c',
  'devices.c',
  'engine.c',
  'generate.c',
  'inputs.c',
  'inspect.c',
  'inspect_tree.c',
  'main.c',
  'model.c',
  'options.c',
  'quantize.c',
  'run.c',
  'save.c',
  'system.c',
  is_windows ? 'system_windows.c' : 'system_posix.c',
  'tally.c',
  'text.c',
  'values.c',
  dependencies: [tgraph_dep, jansson, libm],
  override_options: is_compact ? ['optimization=2'] : [],
  install_rpath: get_option('prefix') / get_option('libdir'),
  install: true)
install_man('tgraph.1')
