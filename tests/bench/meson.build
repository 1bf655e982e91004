executable('bench_gemm', 'gemm.c', dependencies: internals_dep)

if get_option('examples')
  bench_deps = [models_dep, support_dep, cc.find_library('dl', required: false)]
  bench = static_library('bench',
    'architectures.c', 'peaks.c', 'profile.c', 'timing.c', 'weights.c',
    dependencies: bench_deps)
  bench_programs = []
  foreach name : ['bert', 'limits', 'llama', 'lora', 'mlp', 'mlp_ggml', 'mlp_onnxruntime', 'onnx',
    'resnet', 'stream', 'train', 'tree']
    program = executable('bench_' + name, name + '.c',
      link_with: bench,
      dependencies: bench_deps)
    bench_programs += program
    if name == 'tree'
      benchmark(name, program)
    endif
  endforeach
  executable('bench_scale', 'scale.c', dependencies: [bench_deps, scale_dep])
  sweep = shared_module('bench_sweep', 'sweep.c', dependencies: tgraph_dep)
  alias_target('bench-programs', bench_programs)
  if get_option('cli') and tgraph_text_dep.found()
    alias_target('bench-sweep', sweep, tgraph_command, libtgraph_text)
  endif
endif
