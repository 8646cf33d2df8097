"""Moving spare heads onto weak phases."""
