# As Kafka's own image does: turns each KAFKA_A_B into the property a.b, formats a new disk and starts.
set -eu
for variable in "${!KAFKA_@}"; do
    property=${variable#KAFKA_}
    property=${property,,}
    echo "${property//_/.}=${!variable}"
done > /tmp/server.properties
java=(java -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp '/opt/programs/*')
"${java[@]}" kafka.tools.StorageTool format --ignore-formatted \
    --cluster-id headrace-stand-in-000A --config /tmp/server.properties
exec "${java[@]}" kafka.Kafka /tmp/server.properties
