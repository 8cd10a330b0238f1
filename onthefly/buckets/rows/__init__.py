"""From examples to the rows of batches: their fields, packing, sorting and cutting."""
