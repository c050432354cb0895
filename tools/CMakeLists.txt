add_executable(topo_dump topo_dump.cpp)
target_link_libraries(topo_dump PRIVATE weft_comm weft_cli)

add_executable(plan_dump plan_dump.cpp plan_report.cpp)
target_link_libraries(plan_dump PRIVATE weft_plan weft_cli nlohmann_json::nlohmann_json)
