add_subdirectory(hipsim)
