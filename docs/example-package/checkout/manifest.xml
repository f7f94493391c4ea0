<ADS-package>
  <service category="Shop" name="Checkout"/>
  <dataspace name="Orders" data-type="column">
    <authorizations>
      <authorization service-category="Shop" service-name="Checkout" data-crud="CRU"/>
    </authorizations>
    <schema version-major="1" version-minor="0">
      <table name="orders"><column name="customer" indexed="true"/><column name="total" type="decimal"/></table>
    </schema>
  </dataspace>
  <dataspace name="Carts" data-type="key-value" private="true" delete-on-undeployment="true"/>
  <archive path="checkout.html"/>
</ADS-package>
