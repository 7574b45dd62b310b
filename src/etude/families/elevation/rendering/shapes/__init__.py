"""Built-in objects, of random proportions. Each faces along x and stands upright along z."""
