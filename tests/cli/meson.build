# Under Wine, one program can start another.
if not get_option('cli') or (meson.is_cross_build() and not is_windows)
  test('command', find_program('sh'), args: ['-c', 'exit 77'], suite: 'cli')
  subdir_done()
endif

harness = static_library('harness', 'harness.c',
  is_windows ? 'process_windows.c' : 'process_posix.c', dependencies: support_dep)
foreach name : ['convert', 'inspect', 'measure', 'pipeline', 'run', 'usage']
  program = executable('test_cli_' + name, 'test_' + name + '.c',
    link_with: harness,
    c_args: '-DHAS_ONNX=@0@'.format(get_option('onnx').disabled() ? 0 : 1),
    override_options: is_compact ? ['optimization=1'] : [],
    dependencies: support_dep)
  test('command_' + name, program,
    env: {
      'TGRAPH': tgraph_command.full_path(),
      'TGRAPH_MANUAL': meson.project_source_root() / 'src/cli/tgraph.1',
    },
    depends: tgraph_command, suite: 'cli', timeout: 300)
endforeach
