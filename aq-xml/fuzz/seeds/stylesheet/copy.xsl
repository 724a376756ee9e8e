<x:output indent="yes" cdata-section-elements="b" encoding="us-ascii"/><x:strip-space elements="*"/>
<x:template match="@*|node()"><x:copy use-attribute-sets="s"><x:copy-of select="namespace::*"/><x:apply-templates select="@*|node()"/></x:copy></x:template>
<x:template match="a//b[2]/*" priority="2"><x:element name="p:{local-name()}" namespace="{.}"><x:attribute name="xml:a" namespace="urn:q">v</x:attribute><x:comment>--</x:comment></x:element></x:template>
<x:attribute-set name="s"><x:attribute name="p:n"><x:number level="any" count="b|c" from="a" format="(i.A)"/></x:attribute></x:attribute-set>
