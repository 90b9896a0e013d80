// otlp_receiver PROTOCOL ADDRESS FOLDER: the OpenTelemetry Collector's own receiver. Each request
// that it accepts becomes a file, which the Collector's library encodes anew from what it has read.
package main

import (
	"context"
	"log"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func save(folder string, profiles pprofile.Profiles) error {
	bytes, err := (&pprofile.ProtoMarshaler{}).MarshalProfiles(profiles)
	check(err)
	file, err := os.CreateTemp(folder, "")
	check(err)
	_, err = file.Write(bytes)
	check(err)
	return file.Close()
}

func main() {
	protocol, address, folder := os.Args[1], os.Args[2], os.Args[3]
	check(os.MkdirAll(folder, 0o755))
	saver, err := xconsumer.NewProfiles(func(_ context.Context, profiles pprofile.Profiles) error {
		return save(folder, profiles)
	})
	check(err)
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	config := factory.CreateDefaultConfig()
	keys := map[string]any{"protocols::" + protocol + "::endpoint": address}
	check(confmap.NewFromStringMap(keys).Unmarshal(config))
	settings := receivertest.NewNopSettings(factory.Type())
	receiver, err := factory.CreateProfiles(context.Background(), settings, config, saver)
	check(err)
	check(receiver.Start(context.Background(), componenttest.NewNopHost()))
	select {}
}
