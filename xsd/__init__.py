"""The wire contract as XML schemas, installed as the package `ads_xsd`."""
