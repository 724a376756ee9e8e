<?xml version="1.0" encoding="UTF-8"?>
<po:order xmlns:po="urn:example:purchasing" xmlns:geo="urn:example:geography" number="007">
  <po:buyer>Café Zürich</po:buyer>
  <geo:region>EU</geo:region>
  <po:line sku="0042" quantity="3">
    <po:item>teapot</po:item>
    <po:price>19.90</po:price>
  </po:line>
  <po:line sku="0108" quantity="12">
    <po:item>cup &amp; saucer</po:item>
    <po:price>4.35</po:price>
  </po:line>
</po:order>
