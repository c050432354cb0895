weft_layer(numeric USES headers)
