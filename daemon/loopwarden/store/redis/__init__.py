"""The shared store, on Redis or Valkey 7.0 and later."""
