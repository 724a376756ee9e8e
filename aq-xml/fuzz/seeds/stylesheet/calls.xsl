<x:import href="i"/><x:namespace-alias stylesheet-prefix="p" result-prefix="#default"/>
<x:template match="*" name="n"><x:param name="d" select="3"/><x:choose><x:when test="$d"><x:call-template name="n"><x:with-param name="d" select="$d - 1"/></x:call-template></x:when>
<x:otherwise><p:a><x:apply-imports/></p:a></x:otherwise></x:choose></x:template>~<x:template match="key('k','i')|*"><x:message>m</x:message><x:processing-instruction name="t">?></x:processing-instruction><x:apply-templates select="document('')/*" mode="m"/></x:template><x:key name="k" match="*" use="."/>
