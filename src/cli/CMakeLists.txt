weft_layer(cli SOURCES command_line.cpp USES diag LINKS CLI11::CLI11)
