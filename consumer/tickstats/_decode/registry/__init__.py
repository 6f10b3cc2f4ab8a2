"""Schema Registry topics. `protobuf` cannot be imported without the optional packages."""
