<?xml version="1.0" encoding="UTF-8"?>
<!-- FOUNDATIONDB_CLUSTER_FILE is usually /etc/foundationdb/fdb.cluster. -->
<ADS-config>
  <database-instance id="main" plugin="foundationdb">
    <setting name="cluster-file" env="FOUNDATIONDB_CLUSTER_FILE"/>
  </database-instance>
</ADS-config>
