<?xml version="1.0" encoding="UTF-8"?>
<!-- HBASE_HOST and HBASE_PORT (usually 9090) name a Thrift 1 gateway. -->
<ADS-config>
  <database-instance id="main" plugin="hbase">
    <setting name="host" env="HBASE_HOST"/>
    <setting name="port" env="HBASE_PORT"/>
    <setting name="transport" value="buffered"/>
    <setting name="protocol" value="binary"/>
  </database-instance>
</ADS-config>
