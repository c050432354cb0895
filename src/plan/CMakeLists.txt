weft_layer(plan
  SOURCES
    bounds.cpp builder.cpp collective.cpp cross_traffic.cpp engine.cpp fabric.cpp moe.cpp moves.cpp paths.cpp planner.cpp
    rank_graph.cpp schedule.cpp simulator.cpp transfer_routes.cpp tree_shapes.cpp verifier.cpp widths.cpp zero_copy.cpp
    algorithms/algorithm.cpp algorithms/binary_tree.cpp algorithms/detour.cpp algorithms/direct.cpp algorithms/exchange.cpp
    algorithms/fan.cpp algorithms/hierarchy.cpp algorithms/offload.cpp algorithms/one_shot.cpp algorithms/ordered.cpp
    algorithms/packed.cpp algorithms/ring.cpp algorithms/rooted.cpp
    packing/detours.cpp packing/forests.cpp packing/linear_program.cpp packing/ring_packing.cpp packing/spanning_trees.cpp
    packing/tree_packing.cpp
  USES numeric os topology)
