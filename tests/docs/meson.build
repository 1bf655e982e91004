# The pages' samples run inside the scaffolds of this folder. extract.awk says how to include one.
sh = find_program('sh')
skipped = ['-c', 'exit 77']

test('links', sh, args: ['-c', 'awk -f tests/docs/links.awk *.md docs/*.md'],
  workdir: meson.project_source_root(), suite: 'docs')

samples = custom_target('samples', input: 'extract.awk', output: 'samples.h', depfile: 'samples.d',
  command: [
    sh, '-c', 'awk -v out="$1" -f "$2" "$3"/README.md "$3"/docs/*.md "$3"/tests/docs/test_*',
    'sh', '@OUTDIR@', '@INPUT@', meson.project_source_root(),
  ])
scaffold_options = is_compact ? ['optimization=1'] : []
scaffold_dep = declare_dependency(
  sources: samples,
  link_with: static_library('scaffold', 'scaffold.c',
    override_options: scaffold_options, dependencies: support_dep),
  compile_args: ['-Wno-unused-parameter', '-DHAS_ONNX=@0@'.format(get_option('onnx').disabled() ? 0 : 1)],
  dependencies: [onnx_builder_dep, support_dep])

foreach name : ['files', 'gpus', 'running', 'tracing']
  test('samples_' + name,
    executable('test_docs_' + name, 'test_' + name + '.c',
      override_options: scaffold_options, dependencies: scaffold_dep),
    # Drivers keep some of their memory until the process ends.
    env: name == 'gpus' ? {'ASAN_OPTIONS': 'detect_leaks=0'} : {},
    suite: 'docs', timeout: 300)
endforeach

if tgraph_text_dep.found()
  test('samples_text',
    executable('test_docs_text', 'test_text.c', '../text/fixture.c',
      override_options: scaffold_options, dependencies: [scaffold_dep, tgraph_text_dep]),
    suite: 'docs')
else
  test('samples_text', sh, args: skipped, suite: 'docs')
endif

if tgraph_mpi_dep.found() and mpirun.found()
  program = executable('test_docs_distributed', 'test_distributed.c',
    override_options: scaffold_options, dependencies: [scaffold_dep, tgraph_mpi_dep])
  test('samples_distributed', mpirun, args: ['-n', '2', program],
    env: mpi_env, suite: 'docs', timeout: 300, is_parallel: false)
else
  test('samples_distributed', sh, args: skipped, suite: 'docs')
endif

if is_variable('harness') and not get_option('onnx').disabled()
  test('samples_commands',
    executable('test_docs_commands', 'test_commands.c', link_with: harness,
      override_options: scaffold_options, dependencies: scaffold_dep),
    env: {'TGRAPH': tgraph_command.full_path()}, depends: tgraph_command, suite: 'docs', timeout: 300)
else
  test('samples_commands', sh, args: skipped, suite: 'docs')
endif

# The project has no C++ to link, so this sample is only compiled.
cxx = find_program('c++', required: false, native: true)
if cxx.found()
  test('samples_cxx', cxx,
    args: [
      '-std=c++11', '-Wall', '-Werror', '-fsyntax-only', '-I' + meson.current_build_dir(),
      '-I' + meson.project_source_root() / 'include', files('test_struct.cpp'),
    ],
    depends: samples, suite: 'docs', timeout: 300)
else
  test('samples_cxx', sh, args: skipped, suite: 'docs')
endif
