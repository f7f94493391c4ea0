<?xml version="1.0" encoding="UTF-8"?>
<!-- For several nodes: PostgreSQL holds the services and, being first, every dataspace that names no instance.
     Redis holds the sessions. -->
<ADS-config system-instance="main">
  <database-instance id="main" plugin="postgresql">
    <setting name="url" env="POSTGRESQL_URL"/>
  </database-instance>
  <database-instance id="kv" plugin="redis" name="PrimaryKV">
    <setting name="url" env="REDIS_URL"/>
    <setting name="timeout" value="2"/>
  </database-instance>

  <dataspace name="Sessions" data-type="key-value" instance-id="kv" default-ttl="1800">
    <authorizations>
      <authorization service-category="Ui" service-name="Portal" data-crud="CRUD"/>
    </authorizations>
  </dataspace>
</ADS-config>
