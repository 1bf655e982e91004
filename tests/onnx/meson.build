extra_deps += workbench_dep
programs += ['import', 'maths', 'movement', 'packing', 'reader', 'recognize', 'vision']
onnx_builder_dep = declare_dependency(
  link_with: static_library('onnx-builder', 'builder.c', dependencies: support_dep))
extra_deps += onnx_builder_dep

if not is_windows
  executable('onnx_nodes_tool', '../peers/onnx_nodes_tool.c', dependencies: tgraph_dep)
endif
