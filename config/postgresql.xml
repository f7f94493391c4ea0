<?xml version="1.0" encoding="UTF-8"?>
<!-- POSTGRESQL_URL is such as postgresql://ads:password@127.0.0.1:5432/ads. The user must be able to create a schema. -->
<!-- With a standby, list both hosts: postgresql://ads:password@one:5432,two:5432/ads. -->
<ADS-config>
  <database-instance id="main" plugin="postgresql">
    <setting name="url" env="POSTGRESQL_URL"/>
  </database-instance>
</ADS-config>
