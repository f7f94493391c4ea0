<?xml version="1.0" encoding="UTF-8"?>
<!-- SQLite, as without a config file, plus two dataspaces and a changed limit. -->
<ADS-config>
  <setting name="request-items" value="50000"/>

  <database-instance id="main" plugin="sqlite">
    <setting name="path" value="main.db"/>
  </database-instance>

  <dataspace name="Prefs" data-type="key-value" private="true" owner="Ui.Portal"/>

  <dataspace name="Logs" data-type="column" default-ttl="604800">
    <authorizations>
      <authorization service-category="Ui" service-name="Portal" data-crud="C"/>
      <authorization service-category="Ops" service-name="Audit" data-crud="R" schema-crud="R"/>
    </authorizations>
    <schema schema-id="logs" version-major="1" version-minor="0">
      <table name="lines">
        <column name="level"/>
        <column name="ms" type="integer"/>
      </table>
    </schema>
  </dataspace>
</ADS-config>
