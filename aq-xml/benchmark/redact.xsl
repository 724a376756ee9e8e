<?xml version="1.0" encoding="UTF-8"?>
<!-- Copies a manifest, but hides telephone numbers and drops internal remarks. -->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
    xmlns:f="urn:example:freight">
  <xsl:template match="node() | @*">
    <xsl:copy><xsl:apply-templates select="@* | node()"/></xsl:copy>
  </xsl:template>
  <xsl:template match="f:consignee/f:phone/text()">
    <xsl:value-of select="translate(., '0123456789', '**********')"/>
  </xsl:template>
  <xsl:template match="f:remark[@internal = 'true']"/>
</xsl:stylesheet>
