core_sources += files('attention.c', 'cpu.c', 'index.c', 'map.c', 'reduce.c', 'rows.c')
core_sources += files('attention_backward.c', 'backward.c', 'blend.c', 'copy.c', 'update.c')
core_sources += files('fold.c', 'formula.c', 'mixed.c', 'random.c', 'scan.c')

# `tier_sources` are compiled once for each tier; see vector/vector.h.
tier_sources = files(
  'vector/attention.c',
  'vector/blend.c',
  'vector/pairs.c',
  'vector/product.c',
  'vector/table.c',
)
# So are these, whose many short loops gain nothing from padding.
lean_tier_sources = files(
  'vector/backward.c',
  'vector/floats.c',
  'vector/reduce.c',
  'vector/rope.c',
  'vector/rows.c',
  'vector/tile.c',
  'vector/update.c',
)
# The other dtypes are compiled for one tier of an architecture, and its later tiers share them.
shared_sources = files('vector/casts.c', 'vector/doubles.c', 'vector/integers.c')
sharing_tiers = ['avx2', 'neon']

tier_flags = {'portable': []}
# Few CPUs run this tier, but at -Os it is three times slower.
if is_compact and cc.get_id() == 'gcc'
  tier_flags = {'portable': ['-freorder-blocks-algorithm=simple']}
endif
if host_machine.cpu_family() == 'x86_64'
  avx2_flags = ['-mavx2', '-mfma', '-mf16c']
  # For Windows, gcc aligns the stack to 16 bytes and yet spills wider vectors by aligned moves.
  if is_windows and cc.get_id() == 'gcc'
    avx2_flags += '-Wa,-muse-unaligned-vector-move'
  endif
  avx512_flags = avx2_flags + [
    '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512vnni',
  ]
  tier_flags += {
    'avx2': avx2_flags + '-DTGI_BUILD_AVX2',
    'avx512': avx512_flags + '-DTGI_BUILD_AVX512',
  }
elif host_machine.cpu_family() == 'aarch64'
  # Compilers find no use for Armv8.2 in the float kernels, and CI runs them on Armv8.0 to be sure.
  neon_flags = cc.get_define('__ARM_FEATURE_DOTPROD') == '' ? ['-march=armv8.2-a+dotprod'] : []
  # Or gcc moves a tile's loads ahead of their uses, and spills its sums.
  if cc.get_id() == 'gcc'
    neon_flags += '-fno-schedule-insns'
  endif
  tier_flags += {'neon': neon_flags + '-DTGI_BUILD_NEON'}
endif

subdir('convolution')
subdir('gemm')

foreach tier, flags : tier_flags
  lean_sources = lean_tier_sources + (tier in sharing_tiers ? shared_sources : [])
  foreach suffix, part : {'': [tier_sources, level_args['2']], '-lean': [lean_sources, level_args['lean']]}
    core_parts += static_library('tgraph-' + tier + suffix, part[0],
      c_args: [core_args, flags, part[1]],
      override_options: level_options['2'],
      include_directories: private_include,
      gnu_symbol_visibility: 'hidden',
      pic: true)
  endforeach
endforeach
