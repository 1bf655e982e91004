executable('tour', 'tour.c', dependencies: [tgraph_dep, libm])
executable('custom_op', 'custom_op.c', dependencies: [tgraph_dep, libm])

# Tests and benchmarks use these too.
models = static_library('models',
  'common/config.c',
  'common/curve.c',
  'common/engine.c',
  'common/model_files.c',
  'common/options.c',
  'common/sample.c',
  'common/text_file.c',
  'common/training.c',
  'common/weights.c',
  'models/adapters.c',
  'models/bert.c',
  'models/byte_gpt.c',
  'models/experts.c',
  'models/gpt2.c',
  'models/language_model.c',
  'models/llama.c',
  'models/llama_gguf.c',
  'models/llama_open.c',
  'models/perplexity.c',
  'models/pooling.c',
  'models/resnet.c',
  'models/rope.c',
  'models/sequence.c',
  'models/whisper.c',
  dependencies: [tgraph_dep, jansson, libm, dependency('iconv')])
models_dep = declare_dependency(
  link_with: models,
  include_directories: include_directories('.'),
  dependencies: [tgraph_dep, jansson, libm])

executable('train', 'train.c', dependencies: models_dep)

stb = dependency('stb', required: get_option('images'), include_type: 'system')
if stb.found()
  executable('classify', 'classify.c', 'common/image.c', dependencies: [models_dep, stb])
endif

sndfile = dependency('sndfile', required: get_option('sound'), include_type: 'system')
if sndfile.found()
  executable('listen', 'listen.c', 'common/sound.c', dependencies: [models_dep, sndfile])
endif

if tgraph_text_dep.found()
  executable('finetune', 'finetune.c', 'common/vocabulary.c',
    dependencies: [models_dep, tgraph_text_dep])
  executable('generate', 'generate.c', 'common/chat.c', 'common/vocabulary.c',
    dependencies: [models_dep, tgraph_text_dep])
  executable('embed', 'embed.c', dependencies: [models_dep, tgraph_text_dep])
endif

if tgraph_text_dep.found() and sndfile.found()
  executable('transcribe', 'transcribe.c', 'common/sound.c', 'common/vocabulary.c',
    'models/whisper_search.c', dependencies: [models_dep, tgraph_text_dep, sndfile])
endif

if tgraph_mpi_dep.found()
  data_parallel = executable('data_parallel', 'data_parallel.c',
    dependencies: [tgraph_mpi_dep, libm])
endif
