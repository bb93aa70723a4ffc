"""What all the core rests on: errors, arrays, linear algebra, threads and the workspace. It knows no genetics."""
